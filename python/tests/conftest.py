"""These tests run against the installed package."""

import os
import sys

import polars as pl
import pytest

from support import FLIGHTS


@pytest.fixture(scope="session")
def flights():
    return pl.read_parquet(FLIGHTS)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Two executor processes, on loopback."""
    import pyspark
    from pyspark.sql import SparkSession

    folder = tmp_path_factory.mktemp("spark")
    # The workers keep their logs under SPARK_HOME, so they get a home of links to the real one.
    for part in ("bin", "jars", "python"):
        (folder / part).symlink_to(os.path.join(pyspark.__path__[0], part))
    (folder / "RELEASE").touch()
    os.environ.update(
        SPARK_HOME=str(folder),
        SPARK_SCALA_VERSION="2.13",
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        PYSPARK_PYTHON=sys.executable,
    )
    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.sql.shuffle.partitions": "3",
        "spark.sql.adaptive.coalescePartitions.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.task.maxFailures": "2",
        # Short runs gain nothing from the optimising compiler.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    }
    session = SparkSession.builder.config(map=settings).getOrCreate()
    yield session
    session.stop()
