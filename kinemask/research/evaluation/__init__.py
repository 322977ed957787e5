"""The paper's metrics, a few that it leaves out, and the report that holds them."""
