/* Stands in for libnvidia-ml and libcuda. NVML lists the T4 first; CUDA lists the faster A100 first.
 * STAND_IN holds words that switch faults on. STAND_IN_CARD ("8.6 name") replaces both cards with one,
 * and STAND_IN_DRIVER ("430.26 10020") gives the driver's version and its CUDA's.
 * STAND_IN_MEMORY is a card's size in MiB. STAND_IN_USAGE is the folder in which the simulated runtime
 * says what each process holds; with it, memory and processes are reported as they are. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9, MISMATCH = 18,
       GPU_LOST = 15, CUDA_NO_DEVICE = 100 };
#define GIB (1ULL << 30)

typedef struct { const char *name, *uuid; unsigned char uuid_byte; int major, minor; unsigned busy, watts; } Card;
static Card cards[] = {
    {"Stand-in T4", "GPU-11111111-1111-1111-1111-111111111111", 0x11, 7, 5, 11, 60},
    {"Stand-in A100", "GPU-22222222-2222-2222-2222-222222222222", 0x22, 8, 0, 87, 250},
};

static int has(const char *word) { const char *words = getenv("STAND_IN"); return words && strstr(words, word); }

static char own_name[96], driver[32] = "580.65.06";
static int card_count = 2, cuda_version = 13000;
static unsigned long long card_bytes = 16 * GIB;

typedef struct { unsigned pid; unsigned long long bytes; unsigned gpu_instance, compute_instance; } Process;
enum { MOST_PROCESSES = 16 };

static unsigned simulated_processes(Card *card, Process *processes) {
    unsigned count = 0;
    DIR *folder = opendir(getenv("STAND_IN_USAGE"));
    for (struct dirent *entry; count < MOST_PROCESSES && (entry = readdir(folder));) {
        char path[4096];
        int pid = atoi(entry->d_name), index;
        unsigned long long bytes;
        snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN_USAGE"), entry->d_name);
        FILE *file = pid > 0 && !kill(pid, 0) ? fopen(path, "r") : NULL;
        if (file && fscanf(file, "%d %llu", &index, &bytes) == 2 && &cards[index] == card)
            processes[count++] = (Process){pid, bytes};
        if (file) fclose(file);
    }
    closedir(folder);
    return count;
}

__attribute__((constructor)) static void configure(void) {
    if (getenv("STAND_IN_DRIVER")) sscanf(getenv("STAND_IN_DRIVER"), "%31s %d", driver, &cuda_version);
    if (getenv("STAND_IN_MEMORY")) card_bytes = atoll(getenv("STAND_IN_MEMORY")) << 20;
    if (!getenv("STAND_IN_CARD")) return;
    sscanf(getenv("STAND_IN_CARD"), "%d.%d %95[^\n]", &cards[0].major, &cards[0].minor, own_name);
    cards[0].name = own_name;
    cards[0].busy = 1;
    card_count = 1;
}

int nvmlInitWithFlags(unsigned flags) { return has("no-nvml") ? DRIVER_NOT_LOADED : has("stale-nvml") ? MISMATCH : OK; }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "Stand-in error"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "%s", driver); return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = card_count; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) { *card = &cards[index]; return OK; }
int nvmlDeviceGetName(Card *card, char *text, unsigned size) { snprintf(text, size, "%s", card->name); return OK; }
int nvmlDeviceGetCudaComputeCapability(Card *card, int *major, int *minor) {
    *major = card->major; *minor = card->minor;
    return has("unsupported") ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Card **card) {
    for (int i = 0; i < 2; i++)
        if (!strcmp(uuid, cards[i].uuid)) { *card = &cards[i]; return OK; }
    return NOT_FOUND;
}
int nvmlDeviceGetUtilizationRates(Card *card, unsigned *rates) {
    rates[0] = card->busy; rates[1] = 1;
    return has("unsupported") ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetMemoryInfo(Card *card, unsigned long long *memory) {
    memory[0] = 16 * GIB; memory[1] = 10 * GIB; memory[2] = 6 * GIB;
    return OK;
}
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } MemoryV2;
int nvmlDeviceGetMemoryInfo_v2(Card *card, MemoryV2 *memory) {
    *memory = (MemoryV2){memory->version, 16 * GIB, GIB, (card_count == 1 ? 15 : 10) * GIB, 6 * GIB};
    if (getenv("STAND_IN_USAGE")) {
        Process processes[MOST_PROCESSES];
        *memory = (MemoryV2){memory->version, card_bytes};
        for (unsigned i = simulated_processes(card, processes); i--;) memory->used += processes[i].bytes;
        memory->free = card_bytes - memory->used;
    }
    return has("unsupported") ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetPowerUsage(Card *card, unsigned *milliwatts) { *milliwatts = 900 * card->watts; return OK; }
int nvmlDeviceGetTotalEnergyConsumption(Card *card, unsigned long long *millijoules) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = card->watts * (now.tv_sec * 1e3 + now.tv_nsec / 1e6);
    return has("unsupported") ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetClockInfo(Card *card, int clock, unsigned *mhz) { *mhz = clock == 1 ? 1410 : 1215; return OK; }
int nvmlDeviceGetMaxClockInfo(Card *card, int clock, unsigned *mhz) { *mhz = 2520; return OK; }

int nvmlDeviceGetTemperature(Card *card, int sensor, unsigned *degrees) {
    *degrees = 64;
    return has("unsupported") ? GPU_LOST : OK;
}
/* Only the older name, as on drivers before 535. Idle and power cap. */
int nvmlDeviceGetCurrentClocksThrottleReasons(Card *card, unsigned long long *bits) { *bits = 0x5; return OK; }

/* Tensor activity. A sample holds the time at which it was taken. */
typedef struct { unsigned id, status; double value; } Metric;
typedef struct { unsigned version, count; double *first, *second; Metric metric; } MetricsRequest;
int nvmlGpmQueryDeviceSupport(Card *card, unsigned *support) { support[1] = card->major >= 8; return OK; }
int nvmlGpmSampleAlloc(double **sample) { *sample = calloc(1, sizeof(double)); return OK; }
int nvmlGpmSampleFree(double *sample) { free(sample); return OK; }
int nvmlGpmSampleGet(Card *card, double *sample) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *sample = now.tv_sec + now.tv_nsec / 1e9;
    return OK;
}
int nvmlGpmMetricsGet(MetricsRequest *request) {
    int apart = *request->first > 0 && *request->second - *request->first > 0.1;
    request->metric.status = apart && request->metric.id == 5 ? OK : 2; /* invalid argument */
    request->metric.value = 42;
    return OK;
}

/* A stranger, and the last worker in the diary unless process ids are hidden. */
int nvmlDeviceGetComputeRunningProcesses_v3(Card *card, unsigned *count, Process *processes) {
    unsigned room = getenv("STAND_IN_USAGE") ? MOST_PROCESSES : 2;
    if (*count < room) { *count = room; return 7; /* insufficient size */ }
    if (getenv("STAND_IN_USAGE")) { *count = simulated_processes(card, processes); return OK; }
    unsigned worker = 0;
    FILE *diary = fopen(getenv("SLEEPY_DIARY"), "r");
    while (diary && fscanf(diary, "%*s %u %*s", &worker) == 1) {}
    if (diary) fclose(diary);
    processes[0] = (Process){0x7ffffff0, 3 * GIB};
    processes[1] = (Process){has("hidden-pids") ? 0x7ffffff1 : worker, has("zero-bytes") ? 0 : 2 * GIB};
    *count = 2;
    return OK;
}

/* PyTorch's allocator asks who else holds memory, for its out-of-memory message. */
int nvmlInit_v2(void) { return OK; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, Card **card) { *card = &cards[0]; return OK; }
int nvmlDeviceGetComputeRunningProcesses(Card *card, unsigned *count, void *processes) { *count = 0; return OK; }
int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return NOT_SUPPORTED; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = cuda_version; return OK; }

static int visible(int *order) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (card_count == 1) { order[0] = 0; return 1; }
    if (!list) { order[0] = 1; order[1] = 0; return 2; }
    order[0] = *list == '0' || !strncmp(list, cards[1].uuid, strlen(cards[1].uuid));
    order[1] = !order[0];
    return strchr(list, ',') ? 2 : *list != 0;
}
int cuInit(unsigned flags) {
    int order[2];
    if (has("crash")) abort();
    return has("mismatch") ? 803 : visible(order) ? OK : CUDA_NO_DEVICE;
}
int cuDriverGetVersion(int *version) { *version = cuda_version; return OK; }
int cuDeviceGetCount(int *count) { int order[2]; *count = visible(order); return OK; }
int cuDeviceGet(int *card, int ordinal) { int order[2]; visible(order); *card = order[ordinal]; return OK; }
int cuDevicePrimaryCtxGetState(int card, unsigned *flags, int *active) { *active = 1; return OK; }
int cuDeviceGetName(char *text, int size, int card) { snprintf(text, size, "%s", cards[card].name); return OK; }
int cuDeviceTotalMem_v2(size_t *bytes, int card) { *bytes = card_bytes; return OK; }
int cuDeviceGetUuid(char *uuid, int card) { memset(uuid, cards[card].uuid_byte, 16); return OK; }
int cuDeviceGetUuid_v2(char *uuid, int card) { memset(uuid, has("mig") ? 0x33 : cards[card].uuid_byte, 16); return OK; }
int cuDeviceGetAttribute(int *value, int attribute, int card) {
    *value = attribute == 75 ? cards[card].major : attribute == 76 ? cards[card].minor : has("integrated") && !card;
    return OK;
}
