"""In-context regression of one history on its covariates, in closed form. Nothing here is learned."""
