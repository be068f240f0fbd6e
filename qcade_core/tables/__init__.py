"""Reads tables from CSV, Parquet, Excel and JSON files and from DataFrames, using pandas and Arrow."""
