"""Tables as people save them: CSV, Parquet, Excel, JSON lines and DataFrames. pandas and Arrow do the parsing."""
