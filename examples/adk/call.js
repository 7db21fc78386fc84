// Makes a private agent an agent of Google's ADK, through the sidecar: node call.js SIDECAR_URL MESSAGE [MESSAGE...]
import { InMemoryRunner } from '@google/adk';
import { RemoteA2AAgent } from '@google/adk/a2a';

const [sidecar, ...texts] = process.argv.slice(2);
if (texts.length === 0) {
  console.error('Usage: node call.js SIDECAR_URL MESSAGE [MESSAGE...]');
  process.exit(2);
}

/** The task that waits for an answer to its question. */
let asking;

// It runs alone here, so no model is needed. It can as well be one of an LlmAgent's subAgents.
const agent = new RemoteA2AAgent({
  name: 'private_agent',
  agentCard: sidecar.replace(/\/?$/, '/'),
  // The ADK puts its app, user and session ids in each message's metadata, which tacet passes on. They would name you.
  beforeRequestCallbacks: [
    (_context, { message }) => {
      delete message.metadata;
      message.taskId ??= asking;
    },
  ],
  // The ADK keeps only a final update in its session, and an A2A 1.0 agent's question is not marked as one.
  afterRequestCallbacks: [
    (_context, event) => {
      const state = event.status?.state;
      asking = state === 'input-required' ? (event.taskId ?? event.id) : undefined;
      if (event.kind === 'status-update' && ['input-required', 'auth-required'].includes(state)) event.final = true;
    },
  ],
});

const [appName, userId] = ['example-app', 'example-user'];
const runner = new InMemoryRunner({ agent, appName });
const session = await runner.sessionService.createSession({ appName, userId });
for (const text of texts) {
  const newMessage = { role: 'user', parts: [{ text }] };
  for await (const event of runner.runAsync({ userId, sessionId: session.id, newMessage })) {
    if (event.errorMessage) throw new Error(event.errorMessage);
    if (!event.partial) for (const part of event.content?.parts ?? []) console.log(part.text ?? part);
  }
}
