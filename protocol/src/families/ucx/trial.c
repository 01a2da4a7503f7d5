/* One rank of a job that makes every endpoint as it starts, as MPI libraries do, and then sends each
   peer a small message and a large one. Its arguments are its rank and the number of ranks.
   The ranks exchange addresses through files in the current folder. */
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

static char sent[1 << 20], received[1 << 20];
static ucp_worker_h worker;

static void must(ucs_status_t status) {
    if (status != UCS_OK) {
        fprintf(stderr, "%s\n", ucs_status_string(status));
        exit(1);
    }
}

static void finish(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) {
        must(UCS_PTR_STATUS(request));
        return;
    }
    while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(worker);
    must(ucp_request_check_status(request));
    ucp_request_free(request);
}

static void publish(const char *kind, int rank, const void *bytes, size_t len) {
    char draft[64], name[64];
    sprintf(draft, "wireup-draft-%d", rank);
    sprintf(name, "wireup-%s-%d", kind, rank);
    FILE *file = fopen(draft, "w");
    if (!file || fwrite(bytes, 1, len, file) != len || fclose(file) || rename(draft, name)) exit(1);
}

static void *await(const char *kind, int rank, int progress) {
    char name[64], *bytes = malloc(1 << 16);
    FILE *file;
    sprintf(name, "wireup-%s-%d", kind, rank);
    while (!(file = fopen(name, "r")))
        if (!progress || !ucp_worker_progress(worker)) usleep(progress ? 200 : 20000);
    if (!fread(bytes, 1, 1 << 16, file) || fclose(file)) exit(1);
    return bytes;
}

int main(int argc, char **argv) {
    int rank = atoi(argv[argc - 2]), ranks = atoi(argv[argc - 1]);
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_worker_params_t usual = {0};
    ucp_request_param_t plain = {0};
    ucp_context_h context;
    ucp_address_t *own, *addresses[ranks];
    ucp_ep_h peers[ranks];
    size_t len;
    /* UCX reports on standard output. */
    dup2(2, 1);
    must(ucp_init(&features, NULL, &context));
    must(ucp_worker_create(context, &usual, &worker));
    must(ucp_worker_get_address(worker, &own, &len));
    publish("address", rank, own, len);
    for (int peer = 0; peer < ranks; peer++) addresses[peer] = await("address", peer, 0);
    for (int peer = 0; peer < ranks; peer++) {
        ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = addresses[peer]};
        must(ucp_ep_create(worker, &to, &peers[peer]));
    }
    for (int large = 0; large < 2; large++)
        for (int step = 1; step < ranks; step++) {
            size_t size = large ? sizeof sent : 8;
            ucp_tag_t tag = large * ranks + step;
            ucs_status_ptr_t receive = ucp_tag_recv_nbx(worker, received, size, tag, -1, &plain);
            finish(ucp_tag_send_nbx(peers[(rank + step) % ranks], sent, size, tag, &plain));
            finish(receive);
        }
    publish("done", rank, "", 1);
    for (int peer = 0; peer < ranks; peer++) await("done", peer, 1);
    _exit(0);
}
