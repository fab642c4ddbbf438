"""The record, for a person. All but `events` answer from SQL alone.

`answers` has one function for each question about the past. Each returns an `Answer`: `rows`, and the notes without
which they would mislead. `history` turns outcomes into periods of time, `spreadsheet` writes any rows as CSV, and
`events` reads the log itself.
"""
