"""The metrics, center rules, seeders, stopping rules and refiners that ship with the library: ordinary plugins."""
