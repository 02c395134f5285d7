from drywarp.cli import main

main()
