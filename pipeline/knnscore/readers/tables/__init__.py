"""Delta Lake and Iceberg tables: folders of Parquet files, of which a log says which count."""
