"""Prints the public Python names of whichever volgrow is on the path, as JSON."""

import dataclasses
import inspect
import json
import typing

import volgrow


def describe_function(function):
    positional, keywords = [], {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            (options,) = typing.get_args(parameter.annotation)
            keywords |= dict.fromkeys(options.__annotations__, "None")
            continue
        keywords[name] = "required" if parameter.default is parameter.empty else repr(parameter.default)
        if parameter.kind is not parameter.KEYWORD_ONLY:
            positional.append(name)
    required = " ".join(name for name, default in keywords.items() if default == "required")
    return {"positional": positional, "keywords": keywords, "required": required}


def describe_error(kind):
    public = (base.__name__ for base in kind.__mro__ if base.__name__ in volgrow.__all__)
    return {"is_a": dict.fromkeys(public), "exit_code": kind.exit_code, "attributes": dict.fromkeys(vars(kind("")))}


def describe_record(kind):
    """With the records inside it, which a caller reaches through its fields."""
    hints, fields = typing.get_type_hints(kind), {}
    for field in dataclasses.fields(kind):
        inner = [
            each for each in (hints[field.name], *typing.get_args(hints[field.name])) if dataclasses.is_dataclass(each)
        ]
        fields[field.name] = describe_record(inner[0]) if inner else {}
    return fields


def describe(thing):
    if inspect.isfunction(thing):
        return describe_function(thing)
    return describe_error(thing) if issubclass(thing, Exception) else describe_record(thing)


if __name__ == "__main__":
    print(json.dumps({name: describe(getattr(volgrow, name)) for name in volgrow.__all__}))
