"""A stand-in for an editor's JSON Schema validator: the draft 7 keywords that our schema uses."""

import operator
import re

_NOTES = {"$schema", "title", "description", "default", "definitions"}
_TYPES = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}


def is_valid(value, schema, root=None):
    root = root or schema
    if isinstance(schema, bool):
        return schema
    if "$ref" in schema:
        return is_valid(value, root["definitions"][schema["$ref"].split("/")[-1]], root)
    return all(_holds(word, value, schema, root) for word in schema.keys() - _NOTES)


def _holds(word, value, schema, root):
    rule, kind = schema[word], _TYPES.get(type(value), "number")
    fields = value if kind == "object" else {}
    match word:
        case "anyOf":
            return any(is_valid(value, choice, root) for choice in rule)
        case "allOf":
            return all(is_valid(value, choice, root) for choice in rule)
        case "type":
            kinds = {kind, "integer"} if kind == "number" and value % 1 == 0 else {kind}
            return not kinds.isdisjoint([rule] if isinstance(rule, str) else rule)
        case "enum":
            return any(value == each and type(value) is type(each) for each in rule)
        case "pattern":
            return kind != "string" or re.search(rule, value)
        case "minLength":
            return kind != "string" or len(value) >= rule
        case "minItems":
            return kind != "array" or len(value) >= rule
        case "maxItems":
            return kind != "array" or len(value) <= rule
        case "items":
            return kind != "array" or all(is_valid(each, rule, root) for each in value)
        case "required":
            return kind != "object" or set(rule) <= set(value)
        case "properties":
            return all(is_valid(fields[key], rule[key], root) for key in fields.keys() & rule)
        case "patternProperties":
            pairs = ((key, form) for key in fields for form in rule if re.search(form, key))
            return all(is_valid(fields[key], rule[form], root) for key, form in pairs)
        case "additionalProperties":
            forms = schema.get("patternProperties", {})
            others = fields.keys() - schema.get("properties", {})
            others = (key for key in others if not any(re.search(form, key) for form in forms))
            return all(is_valid(fields[key], rule, root) for key in others)
    compare = _BOUNDS[word]  # Any other keyword is an error, and never passed over.
    return kind != "number" or compare(value, rule)
