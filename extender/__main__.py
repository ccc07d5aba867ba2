from extender.main import main

main()
