# Prints "landmark auc brier" for each landmark, then the seconds taken. Standard errors are on.
suppressMessages({ library(riskRegression); library(prodlim); library(survival); library(data.table) })
folder <- commandArgs(trailingOnly = TRUE)[1]
read <- function(name, ...) as.data.table(nanoparquet::read_parquet(file.path(folder, name), ...))

started <- Sys.time()
joined <- merge(
  read("predictions.parquet"),
  read("followup.parquet", col_select = c("subject_id", "time", "event")),
  by = "subject_id"
)
for (s in sort(unique(joined$landmark))) {
  rows <- joined[landmark == s & time > s, .(risk, horizon, time = time - s, event)]
  scored <- Score(
    list(model = rows$risk), Hist(time, event) ~ 1, data = rows, times = rows$horizon[1], cause = 1,
    metrics = c("auc", "brier"), null.model = FALSE
  )
  cat(sprintf("%g %.12f %.12f\n", s, scored$AUC$score$AUC, scored$Brier$score$Brier))
}
cat(as.numeric(Sys.time() - started, units = "secs"), "\n")
