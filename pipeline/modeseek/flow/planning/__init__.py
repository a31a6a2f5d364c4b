"""Before any result changes: what each file holds, what there is to do, and every reason to refuse it."""
