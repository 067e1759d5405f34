"""A Jasmin MT or MO interceptor that calls `spamsift serve`. See docs/deployment.md.

It rejects `block`, tags `review`, and passes the message on any error. It runs in Jasmin's own
Python, 3.11 or later, which evaluates it with separate globals and locals: a function cannot see
top-level names, so everything is defined inside one function.
"""


def get_action(first_pdu):
    import http.client
    import json
    import os
    import sys
    import time
    from contextlib import closing
    from types import SimpleNamespace
    from urllib.parse import urlsplit

    url = urlsplit(os.environ.get("SPAMSIFT_URL", "http://127.0.0.1:8000"))
    timeout_seconds = float(os.environ.get("SPAMSIFT_TIMEOUT", "0.5"))
    # Jasmin intercepts messages serially, so consecutive timeouts would accumulate in its queue.
    bypass_seconds = 2
    max_pending_messages, max_pending_seconds = 10_000, 60
    gsm_alphabet = (
        "@£$¥èéùìòÇ\nØø\rÅåΔ_ΦΓΛΩΠΨΣΘΞ\x1bÆæßÉ !\"#¤%&'()*+,-./0123456789:;<=>?"
        "¡ABCDEFGHIJKLMNOPQRSTUVWXYZÄÖÑÜ§¿abcdefghijklmnopqrstuvwxyzäöñüà"
    )
    gsm_extensions = dict(zip("\nΛ()/<=>¡e", "\f^{}\\[~]|€", strict=True))
    encodings = {1: "ascii", 3: "latin-1", 6: "iso8859-5", 7: "iso8859-8", 8: "utf-16-be"}
    binary_codings = (2, 4)
    # Only sys.modules persists between evaluations of this script.
    state = sys.modules.setdefault(
        "spamsift_interceptor_state", SimpleNamespace(pending_parts={}, bypass_until=0)
    )

    def get_data_coding(params):
        coding = params.get("data_coding") or 0
        if not isinstance(coding, int):  # an object if the message arrived over SMPP
            from smpp.pdu.pdu_encoding import DataCodingEncoder

            coding = DataCodingEncoder().encode(coding)[0]
        # In the GSM 03.38 groups with a message class, such as flash SMS, keep the alphabet bits.
        return coding & {0x1: 0x0C, 0xF: 0x04}.get(coding >> 4, 0xFF)

    def parse_part(params):
        """Return the concatenation reference, the part count, the part number and the content."""
        content = params.get("short_message") or params.get("message_payload") or b""
        position = [
            params.get(f"sar_{name}")
            for name in ("msg_ref_num", "total_segments", "segment_seqnum")
        ]
        if "UDHI_INDICATOR_SET" in str(params.get("esm_class")):
            header, content = content[1 : content[0] + 1], content[content[0] + 1 :]
            while len(header) > 1:
                identifier, value, header = (
                    header[0],
                    header[2 : header[1] + 2],
                    header[header[1] + 2 :],
                )
                if identifier in (0, 8) and len(value) > 2:  # an 8-bit or a 16-bit reference
                    position = value[:-2], value[-2], value[-1]
        return *position, content

    def join_parts(pdu):
        """Parts from the HTTP API form a chain. Parts from SMPP arrive in separate calls."""
        reference, part_count, _, _ = parse_part(pdu.params)
        key = pdu.params["source_addr"], pdu.params["destination_addr"], reference, part_count
        last_time, parts = state.pending_parts.pop(key, (0, {}))
        if time.monotonic() - last_time > max_pending_seconds:
            parts = {}
        while pdu is not None:
            _, _, part_number, content = parse_part(pdu.params)
            parts[part_number] = content
            pdu = getattr(pdu, "nextPdu", None)
        if len(parts) < (part_count or 1):
            state.pending_parts[key] = time.monotonic(), parts
        if len(state.pending_parts) > max_pending_messages:
            del state.pending_parts[next(iter(state.pending_parts))]
        return b"".join(parts[part_number] for part_number in sorted(parts))

    def decode_content(content, coding):
        if coding in encodings:
            return content.decode(encodings[coding], "replace")
        text, *escaped = content.decode("latin-1").translate(gsm_alphabet).split("\x1b")
        return text + "".join(gsm_extensions.get(run[:1], run[:1]) + run[1:] for run in escaped)

    def request_action(text, sender):
        is_https = url.scheme == "https"
        connection_class = http.client.HTTPSConnection if is_https else http.client.HTTPConnection
        body = json.dumps({"texts": [text], "senders": [sender]}).encode()
        headers = {"Authorization": f"Bearer {os.environ.get('SPAMSIFT_TOKEN', '').strip()}"}
        with closing(connection_class(url.netloc, timeout=timeout_seconds)) as connection:
            connection.request("POST", f"{url.path.rstrip('/')}/classify", body, headers)
            response = connection.getresponse()
            if response.status != 200:
                raise OSError(f"HTTP status {response.status}")
            return json.load(response)["predictions"][0]["action"]

    params = first_pdu.params
    coding = get_data_coding(params)
    is_receipt = "SMSC_DELIVERY_RECEIPT" in str(params.get("esm_class"))
    if is_receipt or coding in binary_codings:
        return "allow"
    if time.monotonic() < state.bypass_until:
        return "unchecked"
    sender = (params["source_addr"] or b"").decode("latin-1")
    try:
        return request_action(decode_content(join_parts(first_pdu), coding), sender)
    except TimeoutError:
        state.bypass_until = time.monotonic() + bypass_seconds
        raise


try:
    action = get_action(routable.pdu)  # noqa: F821
except Exception as error:  # Jasmin rejects the message if the script raises
    import logging

    logging.getLogger("jasmin-interceptor-pb").warning("spamsift failed; message passed: %r", error)
    action = "unchecked"
if action == "block":
    smpp_status, http_status = 0x45, 403  # ESME_RSUBMITFAIL
elif action != "allow":
    routable.addTag(f"spamsift-{action}")  # noqa: F821
