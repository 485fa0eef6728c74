from interlock.client import main

main()
