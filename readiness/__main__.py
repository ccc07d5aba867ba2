from readiness.main import main

main()
