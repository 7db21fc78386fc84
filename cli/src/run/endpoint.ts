import { endpointSchema, serveEndpoint } from '@tacet/gateway/endpoint';
import { logLevel } from '@tacet/runtime/log';
import { flag } from '@tacet/runtime/settings';
import { telemetrySchema } from '@tacet/runtime/telemetry';
import type { Run } from '../command.ts';
import { runServer } from '../server.ts';

/** All that an endpoint's configuration file may hold. */
export const endpointFileSchema = endpointSchema.extend({ ...telemetrySchema.shape, logLevel });

export const endpointCommandSchema = endpointFileSchema.extend({ json: flag.default(false) });

export const endpoint: Run = (invocation) =>
  runServer(invocation, {
    name: 'endpoint',
    schema: endpointCommandSchema,
    start: (config, logger) => serveEndpoint(config, logger),
    announce({ url, key }, { json }, { metrics }): void {
      const next = `Next: start a gateway with --endpoint NAME=${url}, and check that the agent's address ends in this key`;
      console.log(json ? JSON.stringify({ url, metrics, key }) : `Listening on ${url}\nkey: ${key}\n${next}`);
    },
  });
