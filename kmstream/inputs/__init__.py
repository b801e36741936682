"""People's files, data frames and servers, read as samples, incidents and alarms.

A file goes this way. `origins` finds it, and `reader` opens it as one of the `tables`, `grids` or
`json_tables`. The reader then has DuckDB turn its cells into typed arrays, with the SQL of
`spellings`. From those arrays come `samples`, `incidents`, and `alarms`. The samples' `survey`
puts them in order, has `reshaping` make samples of rows that are not yet so, and refuses `misfits`.

A daemon's `state` folder and Prometheus' `history` are written as Parquet, and then go that way.
"""
