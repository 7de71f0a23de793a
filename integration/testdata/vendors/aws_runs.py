"""Sends one message twice in each of three runs and in each of three steps. Prints what the queue held."""

import boto3

from idempotency_sidecar import run, step

sqs = boto3.client("sqs")
queue = sqs.create_queue(QueueName="runs")["QueueUrl"]


def send(text: str) -> None:
    for _ in range(2):
        sqs.send_message(QueueUrl=queue, MessageBody=text)


for name in "abc":
    with run(name):
        send("run")
with run("steps"):
    for name in "abc":
        with step(name):
            send("step")

for _ in range(20):
    for message in sqs.receive_message(QueueUrl=queue).get("Messages", []):
        print(message["Body"])
