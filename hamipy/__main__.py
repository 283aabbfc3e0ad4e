from hamipy.cli import main

main()
