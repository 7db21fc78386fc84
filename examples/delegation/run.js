// Three hops, each through a relay and a gateway, and each with less authority: assistant → planner → broker → airline.
// All four parties run in this process: node run.js
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { issueCredential, SigningKey } from 'tacet/ca2a';
import { startSidecar } from 'tacet/client';
import { startGateway } from 'tacet/gateway';
import { startRelay } from 'tacet/relay';
import { send, startAgent } from './agent.js';

const folder = mkdtempSync(join(tmpdir(), 'tacet-example-'));
const stops = [];
const root = SigningKey.generate();

function save(name, content) {
  writeFileSync(join(folder, name), content, { mode: 0o600 });
  return join(folder, name);
}

/** Puts an agent behind a gateway that trusts the root and grants at most `allow`. Returns the agent's address. */
async function operate(name, key, allow, answer) {
  const agent = await startAgent(name, (text, headers) => {
    console.log(`${name} is asked "${text}" under ${headers['tacet-capability']}`);
    return answer(headers);
  });
  stops.push(() => agent.close());
  // In real use another party runs the relay, and its URL is known beforehand.
  const relay = await startRelay({ gateway: agent.url, trunk: false });
  stops.push(() => relay.close());
  const gateway = await startGateway({
    data: join(folder, name),
    relayUrl: `${relay.url}/ohttp`,
    tokens: 'off',
    agents: { [name]: { url: agent.url, ca2a: { trustedRoots: [root.publicKey], allow, key } } },
  });
  stops.push(() => gateway.close());
  relay.reload({ gateway: gateway.url });
  return gateway.address(name);
}

/** Starts the sidecar through which `name` calls an address. It signs each call, and delegates what it is told to. */
async function sidecarOf(name, address, delegation) {
  const sidecar = await startSidecar({ address, delegation, data: join(folder, `${name}-calls`) });
  // A real caller uses close(), which keeps up cover to the end of the minute.
  stops.push(() => sidecar.destroy());
  return sidecar.url;
}

/** All that an agent does to call on its caller's behalf: it copies one header, and names a capability. */
const onward = (headers, capability) => ({
  'tacet-delegation': headers['tacet-delegation'],
  'tacet-capability': capability,
});

try {
  const [airlineKey, brokerKey, plannerKey] = ['airline', 'broker', 'planner'].map((name) =>
    save(`${name}.pem`, SigningKey.generate().toPem()),
  );

  // Hop 3. The airline would sell a seat, but only to a caller whose whole chain allows that.
  const airline = await operate('airline', airlineKey, ['search', 'book'], () => 'Two flights on Friday.');
  const toAirline = await sidecarOf('broker', airline, { key: brokerKey });

  // Hop 2. The planner passes on only `search`.
  const broker = await operate('broker', brokerKey, ['search'], async (headers) => {
    const found = await send(toAirline, 'Seats to Lisbon?', onward(headers, 'search'));
    const booked = await send(toAirline, 'Book the first.', onward(headers, 'book')).catch(
      (refusal) => `Booking was refused: ${refusal.message}.`,
    );
    return `${found} ${booked}`;
  });
  const toBroker = await sidecarOf('planner', broker, { key: plannerKey, delegate: ['search'] });

  // Hop 1. The assistant holds three capabilities from the root, and passes on two.
  const planner = await operate('planner', plannerKey, ['plan'], (headers) =>
    send(toBroker, 'Flights to Lisbon?', onward(headers, 'search')),
  );
  const assistant = SigningKey.generate();
  const credential = issueCredential(root, {
    subject: assistant.publicKey,
    scope: ['plan', 'search', 'book'],
    notAfter: Math.floor(Date.now() / 1000) + 7200,
  });
  const toPlanner = await sidecarOf('assistant', planner, {
    key: save('assistant.pem', assistant.toPem()),
    chain: save('chain.json', JSON.stringify([credential])),
    capability: 'plan',
    delegate: ['search', 'book'],
  });

  console.log(`assistant is told: ${await send(toPlanner, 'Plan a weekend in Lisbon.')}`);
} finally {
  for (const stop of stops.reverse()) await stop();
  rmSync(folder, { recursive: true });
}
