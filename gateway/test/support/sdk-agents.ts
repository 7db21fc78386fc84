/**
 * Agents that speak as those built on the Python, Go, Java and .NET SDKs do, written from those SDKs' sources. Each is
 * as strict as its model, and has one task, `t1`, which echoes the first text that it is sent.
 */
import { mockAgent, plainCard } from './agent-service.ts';

const json = (response: any, status: number, body: unknown) =>
  response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));

function stream(response: any, frame: (data: unknown, index: number) => string, events: unknown[]) {
  response.writeHead(200, { 'content-type': 'text/event-stream; charset=utf-8' });
  for (const [index, event] of events.entries()) response.write(frame(event, index));
  response.end();
}

const only = (object: object | undefined, names: string) =>
  Object.keys(object ?? {}).every((name) => names.split(' ').includes(name));

const legacyCard = (url: string, more = {}) =>
  plainCard(url, {
    supportedInterfaces: undefined,
    url,
    protocolVersion: '0.3.0',
    preferredTransport: 'JSONRPC',
    ...more,
  });

const ids = { taskId: 't1', contextId: 'c1' };
const taskOf = (state: string, part?: object) => ({
  id: 't1',
  contextId: 'c1',
  status: { state },
  ...(part && { artifacts: [{ artifactId: 'a', parts: [part] }] }),
});

/** 0.3 HTTP+JSON from protobuf messages: unknown members are refused, and a send waits only if `blocking` is set. */
function protoAgent({ fail, frame, subscribeVerb, cardPath }: any) {
  let text = '';
  let hook: any;
  const events = () => [
    { task: taskOf('TASK_STATE_SUBMITTED') },
    { artifactUpdate: { ...ids, artifact: { artifactId: 'a', parts: [{ text }] } } },
    { statusUpdate: { ...ids, status: { state: 'TASK_STATE_COMPLETED' }, final: true } },
  ];
  return mockAgent((request, response, source) => {
    const route = `${request.method} ${request.url}`;
    const body = JSON.parse(source || '{}');
    if (route === `GET ${cardPath}`) {
      return json(response, 200, legacyCard(`http://${request.headers.host}`, { preferredTransport: 'HTTP+JSON' }));
    }
    if (route.startsWith('POST /v1/message:')) {
      const known =
        only(body, 'message configuration metadata') &&
        only(body.message, 'messageId contextId taskId role content metadata extensions') &&
        only(body.configuration, 'acceptedOutputModes pushNotification historyLength blocking');
      if (!known) return json(response, 422, fail('InvalidParamsError'));
      text = body.message.content[0].text;
      hook = body.configuration?.pushNotification;
      if (route.endsWith('stream')) return stream(response, frame, events());
      const task = body.configuration?.blocking
        ? taskOf('TASK_STATE_COMPLETED', { text })
        : taskOf('TASK_STATE_SUBMITTED');
      return json(response, 200, { task });
    }
    if (route === `${subscribeVerb} /v1/tasks/t1:subscribe`) return stream(response, frame, events());
    if (route === 'POST /v1/tasks/t1:cancel') return json(response, 409, fail('TaskNotCancelableError'));
    if (route === 'GET /v1/tasks/t1') return json(response, 200, taskOf('TASK_STATE_COMPLETED', { text }));
    const configs = 'tasks/t1/pushNotificationConfigs';
    const stored = () => ({ name: `${configs}/${hook.id}`, pushNotificationConfig: hook });
    if (route === `POST /v1/${configs}`) {
      if (!only(body, 'parent configId config')) return json(response, 422, fail('InvalidParamsError'));
      hook = body.config.pushNotificationConfig;
      return json(response, 201, stored());
    }
    if (route === `GET /v1/${configs}`) return json(response, 200, hook ? { configs: [stored()] } : {});
    if (route.startsWith(`DELETE /v1/${configs}/`)) return response.writeHead(204).end();
    if (route.startsWith('GET /v1/tasks/')) return json(response, 404, fail('TaskNotFoundError'));
    json(response, route.endsWith(':subscribe') ? 405 : 404, { detail: 'Not Found' });
  }, null);
}

/** JSON-RPC. A method answers with a result, a list of events under `events`, or a code under `code`. */
function rpcAgent(methods: any, { card, cardPath, envelope = {}, frame, headers = {} }: any) {
  return mockAgent((request, response, source) => {
    for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
    if (request.method === 'GET') {
      if (request.url !== (cardPath ?? '/.well-known/agent-card.json')) return response.writeHead(404).end();
      return json(response, 200, card(`http://${request.headers.host}/`));
    }
    const { id, method, params } = JSON.parse(source);
    const answer = methods[method] ? methods[method](params) : { code: -32601 };
    const wrap = (members: object) => ({ jsonrpc: '2.0', id, ...envelope, ...members });
    if (answer?.code) return json(response, 200, wrap({ error: { code: answer.code, message: 'No.' } }));
    if (!answer?.events) return json(response, 200, wrap(answer === undefined ? {} : { result: answer }));
    stream(
      response,
      frame,
      answer.events.map((result: unknown) => wrap({ result })),
    );
  }, null);
}

/** 0.2 and 0.3 over JSON-RPC. These servers need `acceptedOutputModes` in any configuration. */
function legacyMethods({ dress = (node: object) => node, waitsUnlessTold = true }: any) {
  let text = '';
  let hook: any;
  const part = () => dress({ kind: 'text', text });
  const task = (state: string) => dress({ kind: 'task', ...taskOf(state, state === 'completed' ? part() : undefined) });
  const events = () => [
    task('submitted'),
    dress({ kind: 'artifact-update', ...ids, artifact: { artifactId: 'a', parts: [part()] } }),
    dress({ kind: 'status-update', ...ids, status: { state: 'completed' }, final: true }),
  ];
  const send = (answer: (waits: boolean) => unknown) => (params: any) => {
    const { message, configuration } = params;
    if (message.kind !== 'message' || (configuration && !configuration.acceptedOutputModes)) return { code: -32602 };
    [text, hook] = [message.parts[0].text, configuration?.pushNotificationConfig];
    return answer(configuration?.blocking ?? waitsUnlessTold);
  };
  const stored = () => ({ taskId: 't1', pushNotificationConfig: dress(hook) });
  return {
    'message/send': send((waits) => task(waits ? 'completed' : 'submitted')),
    'message/stream': send(() => ({ events: events() })),
    'tasks/resubscribe': () => ({ events: events() }),
    'tasks/get': ({ id }: any) => (id === 't1' ? task('completed') : { code: -32001 }),
    'tasks/cancel': () => ({ code: -32002 }),
    'tasks/pushNotificationConfig/set': (params: any) => {
      hook = params.pushNotificationConfig;
      return stored();
    },
    'tasks/pushNotificationConfig/list': () => (hook ? [stored()] : null),
    'tasks/pushNotificationConfig/delete': () => undefined,
  };
}

/** 1.0 over JSON-RPC. `nest` is the member under which a draft of 1.0 has a webhook. */
function currentMethods({
  nest,
  inline = 'taskPushNotificationConfig',
  list = 'ListTaskPushNotificationConfigs',
  strict,
}: any) {
  let text = '';
  let hook: any;
  const events = () => [
    { task: taskOf('TASK_STATE_SUBMITTED') },
    { artifactUpdate: { ...ids, artifact: { artifactId: 'a', parts: [{ text }] } } },
    { statusUpdate: { ...ids, status: { state: 'TASK_STATE_COMPLETED' } } },
  ];
  const send = (answer: () => unknown) => (params: any) => {
    const known = 'acceptedOutputModes taskPushNotificationConfig historyLength returnImmediately';
    if (strict && !only(params.configuration, known)) return { code: -32602 };
    [text, hook] = [params.message.parts[0].text, params.configuration?.[inline]];
    return answer();
  };
  const stored = () => (nest ? { id: hook.id, taskId: 't1', [nest]: hook } : { ...hook, taskId: 't1' });
  return {
    SendMessage: send(() => ({ task: taskOf('TASK_STATE_COMPLETED', { text }) })),
    SendStreamingMessage: send(() => ({ events: events() })),
    SubscribeToTask: () => ({ events: events() }),
    GetTask: ({ id }: any) => (id === 't1' ? taskOf('TASK_STATE_COMPLETED', { text }) : { code: -32001 }),
    CancelTask: () => ({ code: -32002 }),
    CreateTaskPushNotificationConfig: (params: any) => {
      hook = nest ? params.config : params;
      return hook?.url ? stored() : { code: -32602 };
    },
    [list]: () => ({ configs: hook ? [stored()] : null }),
    DeleteTaskPushNotificationConfig: () => undefined,
  };
}

const plain = (data: unknown) => `data: ${JSON.stringify(data)}\n\n`;
const starlette = (data: unknown) =>
  `: ping - now\r\n\r\ndata: ${JSON.stringify(data, null, 2).replaceAll('\n', '\r\ndata: ')}\r\n\r\n`;
const go = (data: unknown, index: number) => `: keep-alive\n\nid: e${index}\n${plain(data)}`;
const vertx = (data: unknown, index: number) => `data: ${JSON.stringify(data)}\nid: ${index}\n\n`;
const kestrel = { headers: { server: 'Kestrel' }, frame: plain };

export const SDK_AGENTS: Record<string, () => ReturnType<typeof mockAgent>> = {
  'Python 0.2, JSON-RPC': () =>
    rpcAgent(legacyMethods({}), {
      card: (url: string) => legacyCard(url, { protocolVersion: '0.2.5', preferredTransport: undefined }),
      cardPath: '/.well-known/agent.json',
      frame: starlette,
    }),
  'Python 0.3, HTTP+JSON': () =>
    protoAgent({
      fail: () => ({ message: 'No.' }),
      frame: starlette,
      subscribeVerb: 'GET',
      cardPath: '/.well-known/agent-card.json',
    }),
  'Python 1.0, JSON-RPC': () => rpcAgent(currentMethods({ strict: true }), { card: plainCard, frame: starlette }),
  'Go 0.3, JSON-RPC': () => rpcAgent(legacyMethods({}), { card: legacyCard, frame: go }),
  'Go 2.3, JSON-RPC': () => rpcAgent(currentMethods({}), { card: plainCard, frame: go }),
  'Java 0.3, JSON-RPC': () => rpcAgent(legacyMethods({ waitsUnlessTold: false }), { card: legacyCard, frame: vertx }),
  'Java 0.3, HTTP+JSON': () =>
    protoAgent({
      fail: (name: string) => ({ error: `io.a2a.spec.${name}`, message: 'No.' }),
      frame: vertx,
      subscribeVerb: 'POST',
      cardPath: '/.well-known/agent-card.json',
    }),
  '.NET 0.3, JSON-RPC': () =>
    rpcAgent(legacyMethods({ dress: (node: object) => ({ metadata: null, ...node }) }), {
      ...kestrel,
      card: legacyCard,
      cardPath: '/v1/card',
      envelope: { result: null, error: null },
    }),
  '.NET 1.0, JSON-RPC': () =>
    rpcAgent(
      currentMethods({
        nest: 'pushNotificationConfig',
        inline: 'pushNotificationConfig',
        list: 'ListTaskPushNotificationConfig',
      }),
      { ...kestrel, card: plainCard },
    ),
};

/** Before 2.3, Go's webhooks follow a draft of 1.0. */
export const draftGoAgent = () =>
  rpcAgent(currentMethods({ nest: 'config', inline: 'pushNotificationConfig' }), { card: plainCard, frame: go });
