from modeseek.cli import main

main()
