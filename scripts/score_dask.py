"""Entry point of the Dask job. Dask requires its task functions to be in an importable module."""

from spamsift.cli.dask_job import main

if __name__ == "__main__":
    main()
