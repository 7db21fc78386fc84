import { promisify } from 'node:util';
import { A2AService } from '@a2a-js/sdk/server/grpc';
import { type ChannelCredentials, Client, credentials, Metadata, Server, ServerCredentials } from '@grpc/grpc-js';

const UNLIMITED = { 'grpc.max_receive_message_length': -1, 'grpc.max_send_message_length': -1 };

/** gRPC's own server on a free port, without its 4 MiB limit. Give it A2A's handlers with `add`. */
export async function serveGrpc(secured = ServerCredentials.createInsecure()) {
  const server = new Server(UNLIMITED);
  const port = await promisify(server.bindAsync.bind(server))('127.0.0.1:0', secured);
  return {
    port,
    address: `127.0.0.1:${port}`,
    add: (handlers: any) => server.addService(A2AService, handlers),
    close: () => server.forceShutdown(),
  };
}

export function metadataOf(fields: Record<string, string | Buffer> = {}) {
  const metadata = new Metadata();
  for (const [name, value] of Object.entries(fields)) metadata.set(name, value);
  return metadata;
}

/** gRPC's own client with the SDK's messages, for what the SDK's client hides: metadata, statuses and channel options. */
export function grpcClient(address: string, options = {}, secured: ChannelCredentials = credentials.createInsecure()) {
  const client = new Client(address, secured, { ...UNLIMITED, ...options });
  const rpcOf = (name: keyof typeof A2AService) => {
    const { path, requestSerialize, responseDeserialize } = A2AService[name];
    return [path, requestSerialize, responseDeserialize] as [string, any, any];
  };
  return {
    /** Resolves to the response or the error, with the metadata that came first. */
    call: (name: keyof typeof A2AService, request: unknown, fields = {}) =>
      new Promise<any>((resolve) => {
        let head = {};
        const done = (error: any, response: unknown) => resolve({ error, response, head });
        client.makeUnaryRequest(...rpcOf(name), request, metadataOf(fields), done).on('metadata', (metadata) => {
          head = metadata.getMap();
        });
      }),
    stream: (name: keyof typeof A2AService, request: unknown) =>
      client.makeServerStreamRequest(...rpcOf(name), request),
    close: () => client.close(),
  };
}
