"""How a sandbox's connections arrive at the server. There is one kind of link for each way of closing the network."""
