"""Training faces: from folders or RecordIO into a packed cache, and out of it in batches."""
