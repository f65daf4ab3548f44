"""The `lmduck` command. Everything heavy is imported inside the command that needs it."""

import gc
import io
import json
import signal
import sys
import tomllib
from collections.abc import Callable
from functools import wraps
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from lmduck.findings import InputError, grouped_warnings

_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            from lmduck.output.text import printable

            click.echo(printable("\n".join(f"error: {line}" for line in str(error).splitlines())), err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lmduck")
def commands() -> None:
    """Validate risk predictions that are updated at landmark times.

    Start with `lmduck demo`, or with `lmduck init` in a folder of your own files.
    The exit status is 2 for bad input.
    """


def _takes_protocol(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the protocol's path, and the keys that options lay over it."""

    @click.argument("protocol", type=_FILE, required=False)
    @click.option("--followup", metavar="PATH", help="One row per subject: subject_id, time, event.")
    @click.option("--stays", metavar="PATH", help="One row per stay: subject_id, state, start, stop, to_state.")
    @click.option("--predictions", metavar="PATH", help="subject_id, landmark, horizon, risk [, model].")
    @click.option(
        "--set",
        "settings",
        metavar="KEY=VALUE",
        multiple=True,
        help="Any protocol key in TOML, such as target.event=1 or 'by=[\"sex\"]'.",
    )
    @wraps(command)
    def wrapped(
        followup: str | None, stays: str | None, predictions: str | None, settings: tuple[str, ...], **others: Any
    ) -> None:
        try:
            keys = tomllib.loads("\n".join(map(_as_toml, settings)))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"--set takes KEY=VALUE: {error}") from None
        for name in keys.keys() & others.keys():
            raise InputError(f"`{name}` is not a key of the protocol, so it does not go in --set.")
        for name, path in {"followup": followup, "stays": stays, "predictions": predictions}.items():
            if path is None:
                continue
            options = keys.get(name, {})
            if not isinstance(options, dict) or options.keys() & {"source", "query"}:
                raise InputError(f"--{name} and --set both give the source of `{name}`. Keep one.")
            keys[name] = options | {"source": path} if options else path
        command(keys=keys, **others)

    return wrapped


def _as_toml(setting: str) -> str:
    """A shell removes quotes, so a bare word is text."""
    key, _, value = setting.partition("=")
    try:
        tomllib.loads(setting)
    except tomllib.TOMLDecodeError:
        return setting if not value or value[0] in "[{" else f"{key}={json.dumps(value, ensure_ascii=False)}"
    return setting


def _validate(
    protocol: Path | None, keys: dict[str, Any], out: Path | None, strict: bool = False, **extras: bool
) -> None:
    from lmduck.output import text
    from lmduck.protocol_reader import load
    from lmduck.result import Result
    from lmduck.run.validation import run

    loaded = load(protocol, keys)
    if strict and not (loaded.criteria or loaded.monitor):
        raise InputError("--strict needs `criteria` or `monitor` in the protocol.")
    result = Result(run(loaded, wants_details=out is not None))
    if out:
        result.write(out, **extras)
    click.echo(result)
    for kind in grouped_warnings(result.findings):
        click.echo(text.printable(f"warning: {text.warning(kind)}"), err=True)
    if out and loaded.report:
        from lmduck.output.report import hiding_notice

        if notice := hiding_notice(result._view(None, with_details=True)):
            click.echo(f"note: {notice}", err=True)
    if out:
        click.echo(f"Saved to {out}" + (f"; open {out / 'report.html'}" if result.protocol.report else ""), err=True)
    if strict and result.alarms:
        click.echo(text.printable("\n".join(f"strict: {alarm}" for alarm in result.alarms)), err=True)
        sys.exit(3)


@commands.command()
@_takes_protocol
@click.option("--out", type=_FOLDER, help="Save the tables as CSV, with report.html, in this folder.")
@click.option("--rows", is_flag=True, help="Also save rows.csv, which is patient-level data.")
@click.option("--replicates", is_flag=True, help="Also save every bootstrap replicate.")
@click.option("--strict", is_flag=True, help="Exit with 3 if a criterion is not met, or the latest period has changed.")
def validate(
    protocol: Path | None, keys: dict[str, Any], out: Path | None, rows: bool, replicates: bool, strict: bool
) -> None:
    """Report calibration and discrimination at each landmark.

    \b
    lmduck validate protocol.toml --out results/
    lmduck validate --followup f.csv --predictions p.parquet --set target.event=1
    """
    if (rows or replicates) and not out:
        raise InputError("--rows and --replicates need --out.")
    _validate(protocol, keys, out, strict, rows=rows, replicates=replicates)


@commands.command()
@click.argument("folders", type=_FOLDER, nargs=-1, required=True)
@click.option("--out", type=_FOLDER, help="Save heterogeneity.csv, with report.html, in this folder.")
def combine(folders: tuple[Path, ...], out: Path | None) -> None:
    """Pool the results that centres saved, with no patient's row.

    \b
    lmduck combine north/ south/ west/ --out pooled/
    """
    from lmduck.combination import Combination
    from lmduck.output import text
    from lmduck.saved import open_results

    combination = Combination(open_results(list(folders)))
    if out:
        combination.write(out)
    click.echo(combination)
    for warning in combination.warnings:
        click.echo(text.printable(f"warning: {warning}"), err=True)
    if out:
        click.echo(f"Saved to {out}; open {out / 'report.html'}", err=True)


@commands.command()
@_takes_protocol
def check(protocol: Path | None, keys: dict[str, Any]) -> None:
    """Audit the inputs and show the flow, with no performance figure."""
    from lmduck import api

    audit = api.check(protocol, **keys)
    click.echo(audit)
    sys.exit(0 if audit.ok else 2)


@commands.command()
@_takes_protocol
@click.option("--subject", required=True, metavar="ID", help="The subject's id.")
@click.option("--plot", type=_FILE, help="Also draw scores, alerts and moves, in a new .png, .svg or .pdf file.")
def explain(protocol: Path | None, keys: dict[str, Any], subject: str, plot: Path | None) -> None:
    """Show one subject's status, score, outcome and weight."""
    from lmduck.output import text
    from lmduck.protocol_reader import load
    from lmduck.run.rows import stories

    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot takes a file that ends in .png, .svg or .pdf, not {plot.name}.")
    found = stories(loaded := load(protocol, keys), subject.strip())
    click.echo(text.as_text([block for story in found for block in text.explanation(*story[:3])]))
    if plot:
        from lmduck.output.story import draw

        draw(loaded, found).savefig(picture := io.BytesIO(), format=plot.suffix[1:].lower())
        _create(plot, picture.getvalue())
        click.echo(f"Saved as {plot}", err=True)


@commands.command()
@_takes_protocol
@click.option(
    "--dialect", type=click.Choice(["duckdb", "postgres", "spark"]), help="Print the protocol's query for this engine."
)
@click.option("--stages", is_flag=True, help="Print that query as commented stages, each a temporary table.")
@click.option("--persistent", is_flag=True, help="Print macros that are stored in the database.")
def sql(protocol: Path | None, keys: dict[str, Any], dialect: str | None, stages: bool, persistent: bool) -> None:
    """Print all macros as one script, or one protocol's query.

    \b
    lmduck sql > lmduck.sql && duckdb -init lmduck.sql
    lmduck sql --persistent | duckdb study.duckdb
    lmduck sql protocol.toml --dialect postgres --stages
    """
    from lmduck import api

    # As UTF-8 whatever the terminal, since an escaped letter would change the query.
    script = api.sql_script(protocol, dialect=dialect, stages=stages, persistent=persistent, **keys)
    click.echo(script.encode(), nl=False)


def _create(path: Path, content: bytes) -> None:
    try:
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists, and is left as it is. Move it, or choose another place.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


@commands.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
@click.option("--encoding", metavar="NAME", help="Of the text files, such as cp1252. The default is UTF-8.")
def init(folder: Path, encoding: str | None) -> None:
    """Draft FOLDER/protocol.toml from the files there."""
    from lmduck.draft import draft_protocol

    draft = draft_protocol(folder, encoding)
    _create(folder / "protocol.toml", draft.encode())
    click.echo(draft)
    click.echo(f"Saved as {folder / 'protocol.toml'}", err=True)


@commands.command()
@click.argument("folder", type=_FOLDER, default="lmduck-demo")
@click.option("--ward", is_flag=True, help="A simulated ward instead, with scores all day and alerts.")
def demo(folder: Path, ward: bool) -> None:
    """Write the Mayo PBC cohort to FOLDER, and validate it."""
    if ward:
        from lmduck.simulated_ward import ward_files

        contents = ward_files()
        click.echo("Simulated data: no real patient, hospital or model.\n")
    else:
        contents = {file.name: file.read_bytes() for file in files("lmduck").joinpath("examples", "pbc").iterdir()}
    for name, content in contents.items():
        _create(folder / name, content)
    _validate(folder / "protocol.toml", {}, folder / "results")


def main() -> None:
    # So that a scheduler's stop also removes spill files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows has a code page that lacks most letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports make many objects and almost no garbage, so collect less often.
    gc.set_threshold(100_000)
    commands(prog_name="lmduck")
