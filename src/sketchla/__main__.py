"""`python -m sketchla`."""

from sketchla.cli import main

if __name__ == "__main__":
    main(prog_name="sketchla")
