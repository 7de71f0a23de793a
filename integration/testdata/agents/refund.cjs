// An agent loop that knows nothing of the sidecar. It gives each result of its tool to the model, errors too.
const axios = require("axios");

async function ask(messages) {
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
    body: JSON.stringify({ model: "m", stream: true, messages }),
  });
  const [event] = (await response.text()).split("\n");
  return JSON.parse(event.slice("data: ".length)).choices[0].delta;
}

function refund({ order }) {
  const options = { headers: { "X-Shop-Key": process.env.SHOP_KEY }, proxy: false };
  return axios.post(`${process.env.SHOP}/orders/${order}/refunds`, { amount: 40 }, options).then(() => "Refunded.", String);
}

async function main() {
  const messages = [{ role: "user", content: "Give order 1042 its money back." }];
  for (let reply = await ask(messages); ; reply = await ask(messages)) {
    if (!reply.tool_calls) {
      return console.log(reply.content);
    }
    const [call] = reply.tool_calls;
    messages.push(reply, { role: "tool", tool_call_id: call.id, content: await refund(JSON.parse(call.function.arguments)) });
  }
}

main();
