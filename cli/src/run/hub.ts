import { hubSchema, serveHub } from '@tacet/gateway/hub';
import { logLevel } from '@tacet/runtime/log';
import { flag } from '@tacet/runtime/settings';
import { telemetrySchema } from '@tacet/runtime/telemetry';
import type { Run } from '../command.ts';
import { runServer } from '../server.ts';

/** All that a hub's configuration file may hold. */
export const hubFileSchema = hubSchema.extend({ ...telemetrySchema.shape, logLevel });

export const hubCommandSchema = hubFileSchema.extend({ json: flag.default(false) });

export const hub: Run = (invocation) =>
  runServer(invocation, {
    name: 'hub',
    schema: hubCommandSchema,
    start: (config, logger) => serveHub(config, logger),
    announce({ url, address }, { json }, { metrics }): void {
      const next = "Next: have the relay forward to this hub, and give clients its address as --via 'HUB_ADDRESS'";
      console.log(json ? JSON.stringify({ url, metrics, address }) : `Listening on ${url}\nhub: ${address}\n${next}`);
    },
  });
