"""Makes calls with vendors' SDKs and their default clients, and prints how each one ended.

The argument is a JSON list of jobs, each with a client's name, a URL and a number of calls. TRACER may name a tracer.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import tracers

in_new_trace = tracers.start(os.environ.get("TRACER", ""), os.environ.get("COLLECTOR", ""))

import boto3  # noqa: E402 - a tracer must start before the libraries that it patches
import botocore.exceptions  # noqa: E402
import openai  # noqa: E402
import stripe  # noqa: E402

AWS_CALLS = {
    "json": ("dynamodb", lambda c: c.put_item(TableName="jobs", Item={"id": {"S": "1"}})),
    "rest-json": ("sesv2", lambda c: c.create_contact_list(ContactListName="news")),
    "query": ("sns", lambda c: c.create_topic(Name="news")),
    "ec2": ("ec2", lambda c: c.create_key_pair(KeyName="deploy")),
    "rest-xml": ("s3", lambda c: c.delete_objects(Bucket="files", Delete={"Objects": [{"Key": "a"}]})),
    "smithy-rpc-v2-cbor": ("eventbridgev2", lambda c: c.delete_event_bus(EventBusArn="arn:aws:events:::event-bus/a")),
}


def prepare(job):
    name, url = job["client"], job["url"]
    if name == "stripe-python":
        retries = stripe.max_network_retries  # the default of the module's own client, whose base URL is global
        client = stripe.StripeClient("sk_test_12345", base_addresses={"api": url}, max_network_retries=retries)
        return lambda: client.v1.charges.create({"amount": 4200, "currency": "eur"})
    if name == "openai":
        client = openai.OpenAI(api_key="sk-test", base_url=url)
        return lambda: client.responses.create(model="test", input="hello")
    protocol = name.removeprefix("boto3 ")
    service, call = AWS_CALLS[protocol]
    client = boto3.client(service, endpoint_url=url)
    assert client.meta.service_model.resolved_protocol == protocol
    return lambda: call(client)


def ending(call):
    try:
        with in_new_trace():
            call()
    except stripe.StripeError as e:
        return {"status": e.http_status, "code": e.error and e.error.code, "text": e.user_message}
    except openai.APIStatusError as e:
        return {"status": e.status_code, "code": e.code, "text": e.body.get("message")}
    except botocore.exceptions.ClientError as e:
        error, status = e.response["Error"], e.response["ResponseMetadata"]["HTTPStatusCode"]
        return {"status": status, "code": error["Code"], "text": error["Message"]}
    except Exception as e:
        return {"crash": repr(e)}
    return {"succeeded": True}


jobs = json.loads(sys.argv[1])
calls = [prepare(job) for job in jobs]  # boto3 makes its clients on one thread
with ThreadPoolExecutor(16) as pool:
    print(json.dumps(list(pool.map(lambda job, call: [ending(call) for _ in range(job["calls"])], jobs, calls))))
