"""Holds a conversation with a private agent through the sidecar, with nothing but the standard library.

    python3 call.py SIDECAR_URL MESSAGE [MESSAGE...]
"""

import json
import sys
import urllib.error
import urllib.request
import uuid

# urllib would send even a loopback request to the proxy in http_proxy, which would then read every call.
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def send(url: str, message: dict) -> dict:
    """Returns the agent's task or message, once the task has ended or asks for something."""
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    headers = {"Content-Type": "application/json", "A2A-Version": "1.0"}
    try:
        with opener.open(urllib.request.Request(url, json.dumps(call).encode(), headers)) as response:
            answer = json.load(response)
    except urllib.error.HTTPError as refusal:
        sys.exit(f"Status {refusal.code}: {refusal.read().decode(errors='replace')}")
    except urllib.error.URLError as fault:
        sys.exit(f"No sidecar answers there: {fault.reason}")
    if "error" in answer:
        sys.exit(answer["error"]["message"])
    return answer["result"]


def main(url: str, texts: list[str]) -> None:
    ids: dict = {}
    for text in texts:
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **ids}
        result = send(url, message)
        task = result.get("task", {})
        status = task.get("status", {})
        for holder in [*task.get("artifacts", []), status.get("message", {}), result.get("message", {})]:
            for part in holder.get("parts", []):
                print(part["text"] if "text" in part else json.dumps(part))
        if status.get("state") in ("TASK_STATE_FAILED", "TASK_STATE_REJECTED", "TASK_STATE_CANCELED"):
            sys.exit(f"The task ended as {status['state']}.")

        # The next message goes on in the same conversation, and answers the task if that has asked a question.
        ids = {"contextId": (task or result["message"]).get("contextId", "")}
        if status.get("state") == "TASK_STATE_INPUT_REQUIRED":
            ids["taskId"] = task["id"]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
