"""One module per algorithm: its networks, how it acts and its losses. Settings are in `config.algorithms`."""
