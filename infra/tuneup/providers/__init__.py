"""Pulumi dynamic resources.

State stores each provider's import path and runs it on refresh and destroy, so none may move or be
renamed. A test holds them fixed. Inputs never hold a token or a path of the deploying machine.
"""
