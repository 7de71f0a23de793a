// A graph that knows nothing of the sidecar, and starts as soon as its imports are done. Its node is visited twice.

import { Annotation, StateGraph } from "@langchain/langgraph";

const book = async ({ round }) => {
  await fetch(`${process.env.SHOP}/v1/charges`, { method: "POST", body: process.argv[2] });
  return { round: round + 1 };
};
new StateGraph(Annotation.Root({ round: Annotation() }))
  .addNode("book", book)
  .addEdge("__start__", "book")
  .addConditionalEdges("book", ({ round }) => (round < 2 ? "book" : "__end__"))
  .compile()
  .invoke({ round: 0 });
