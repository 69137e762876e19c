"""Other readings of a history that the network would resolve badly.

The network reads a history in units of its deviation, to about a hundredth of one. A bad value or an old
level can make that deviation many times the part that has to be forecast. But either may be real.
So a rule only proposes a variant of the history, with a weight that grows smoothly with its evidence. Each
variant is forecast, and the forecasts are mixed. Nearly all histories have no variant but themselves.
"""
