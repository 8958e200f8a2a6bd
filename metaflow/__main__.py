from metaflow.cli import main

main()
