"""The record, for a person.

A `question` is put to one of the `listings`, whose functions are in `answers`, `spans` and `review`, and read SQL
alone. Each returns an `Answer`: `rows`, and the notes of `coverage` on what the record cannot say. `history` turns
outcomes into periods, `spans` those into bindings, and `roles` has their rules. `spreadsheet` writes any rows as CSV.
`events` reads the log itself, and `verify` compares SQL with it.
"""
