"""Flatten the JSON records of the annotation tools Label Studio and doccano."""

from spamsift.readers.records import Record


def flatten_label_studio_task(record: Record) -> Record:
    """Return a task's data, with its distinct choices as `label`. Other records pass through."""
    if not (isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)):
        return record
    choices = [
        choice
        for annotation in record["annotations"]
        if not annotation.get("was_cancelled")
        for result in annotation.get("result", [])
        for choice in result.get("value", {}).get("choices", [])
    ]
    return {"id": record.get("id"), **record["data"], "label": list(dict.fromkeys(choices))}


def unwrap_label_lists(record: Record) -> Record:
    """Replace each list of at most one value with that value. Both tools store labels as lists."""
    return {
        name: next(iter(value), None) if isinstance(value, list) and len(value) < 2 else value
        for name, value in record.items()
    }
