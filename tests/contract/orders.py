"""The synthetic orders of the scenarios."""

import csv

NOW = 1_785_801_600
MINUTE, HOUR, DAY = 60, 3600, 86_400
# Addresses without letters are their own EIP-55 spelling.
ADDRESSES = {
    name: "0x" + str(digit) * 40 for digit, name in enumerate(["acme", "bolt", "cove", "dune", "ember"], 1)
}
FILLER_DIRECTORY = {address: name for name, address in ADDRESSES.items()}
_ORDER_COUNT = 24
_FADED_INDEXES = {"acme": {3, 7, 11, 15, 19, 22}, "bolt": {20, 23}}


def make_order(filler, index, deadline, *, faded=False, **overrides):
    address = ADDRESSES[filler]
    return {
        "quoteId": f"{filler}-{index}",
        "orderHash": f"0x{address[2] * 32}{index:032d}",
        "rfqFiller": address,
        "orderType": "Dutch_V2",
        "postTimestamp": deadline - 60,
        "deadline": deadline,
        "chainId": 1,
        "tokenIn": "0x" + "8" * 40,
        "tokenOut": "0x" + "9" * 40,
        "decayStartTime": deadline - 36,
        "fillTimestamp": deadline - (12 if faded else 48),
        "fillTimeBlocks": None,
        "actualFiller": address,
        "orderStatus": "filled",
    } | overrides


def make_history():
    """Six hours that end 20 minutes before NOW, in which `acme` exceeds the threshold."""
    orders = [
        make_order(
            filler,
            index,
            NOW - 20 * MINUTE - (_ORDER_COUNT - 1 - index) * 15 * MINUTE - offset,
            faded=index in _FADED_INDEXES.get(filler, ()),
        )
        for offset, filler in enumerate(ADDRESSES)
        for index in range(_ORDER_COUNT)
    ]
    unfilled = {"fillTimestamp": None, "actualFiller": None, "orderStatus": None}
    return [
        *orders,
        make_order("acme", 100, NOW - 3 * HOUR, **unfilled),
        make_order("cove", 100, NOW - 3 * HOUR, chainId=5),
    ]


def write_order_file(path, orders):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(make_order("acme", 0, NOW)))
        writer.writeheader()
        writer.writerows(orders)


def write_fillers_file(path, directory):
    lines = [f"{filler},{address}\n" for address, filler in directory.items()]
    path.write_text("filler,address\n" + "".join(lines))
