def tool(name="read_file", description="Read a file.", **schema):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}} | schema
    return {"name": name, "description": description, "inputSchema": schema}


def entry(command, **more):
    return {"command": command[0], "args": command[1:], **more}


def by_name(items):
    return {item["name"]: item for item in items}


def exploding(levels):
    definitions = {
        f"d{level}": {"type": "object", "properties": {side: {"$ref": f"#/$defs/d{level + 1}"} for side in "ab"}}
        for level in range(levels)
    }
    return tool("bomb", properties={"x": {"$ref": "#/$defs/d0"}}, **{"$defs": definitions})
