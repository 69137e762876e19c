"""What is taken out of a history before the network sees it, and put back into its forecast.

The network reads a history in units of its deviation, to about a hundredth of one. A bad value, an old level
or a steep trend can make that deviation many times the part that has to be forecast. So, as statistical
offices do before they fit a model, these are estimated and removed first. Nothing here is learned, and each
step needs evidence that few real histories give: the others pass through unchanged.
"""
