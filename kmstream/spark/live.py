from kmstream.spark.job import check_layout, layout_of  # noqa: F401 FORWARD
