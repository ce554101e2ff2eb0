"""Result builders: functions that compute a Table from a Snapshot."""
