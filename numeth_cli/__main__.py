"""`python -m numeth_cli`."""

from numeth_cli.cli.main import main

if __name__ == "__main__":
    main()
