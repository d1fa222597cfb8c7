"""`virtface watch`: frames in, and one `arrived` and one `left` out for each visit."""
