from lmduck.cli import main

main()
