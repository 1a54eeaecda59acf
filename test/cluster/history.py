"""Judges what the nodes of history_node.cc wrote down."""
import collections


def tenures(records_by_node):
    """For each partition, (token, node, first, last) of every tenure that was seen at work, in order of tokens."""
    spans = {}
    for node, records in records_by_node.items():
        for kind, _, *fields in records:
            if kind == "work":
                partition, token, at = map(int, fields)
                first, last = spans.get((partition, token, node), (at, at))
                spans[partition, token, node] = (min(first, at), max(last, at))
    by_partition = collections.defaultdict(list)
    for (partition, token, node), (first, last) in sorted(spans.items()):
        by_partition[partition].append((token, node, first, last))
    return by_partition


def violations(records_by_node):
    """Empty when each partition had one owner at a time, its tokens only rose, and no command ran against its word."""
    found = []
    for partition, spans in tenures(records_by_node).items():
        for earlier, later in zip(spans, spans[1:]):
            if earlier[0] == later[0] or earlier[3] >= later[2]:
                found.append(f"partition {partition}: {earlier} does not end before {later}")

    records = [record for node_records in records_by_node.values() for record in node_records]
    runs = collections.Counter(record[2] for record in records if record[0] == "ran")
    found += [f"command {command} ran {count} times" for command, count in runs.items() if count > 1]
    for kind, _, *fields in records:
        if kind == "result":
            command, outcome = fields[0], " ".join(fields[1:])
            if (outcome == "done" and not runs[command]) or (outcome.startswith("not run") and runs[command]):
                found.append(f"command {command} ran {runs[command]} times, and its result is '{outcome}'")
    return found
