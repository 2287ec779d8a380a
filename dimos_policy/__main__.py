from dimos_policy.cli import main

main()
