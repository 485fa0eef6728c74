"""A panel of models that answers a rule's questions before a person does, or in place of one."""
