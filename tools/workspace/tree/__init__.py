"""The workspace as a tree: reaching its folders, the feed of changes, and the walker that follows that feed."""
