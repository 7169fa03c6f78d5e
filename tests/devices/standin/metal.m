/* A trace is a folder, whose file `target` names the class of what was captured. */
#include "metal.h"
#import <Foundation/Foundation.h>
#include <sys/stat.h>

metal_state metal = {.has_device = true, .links_core_graphics = true};

@interface Counted : NSObject
@end
@implementation Counted
- (id)init {
    metal.live_objects++;
    return [super init];
}
- (void)dealloc {
    metal.live_objects--;
    [super dealloc];
}
@end

@interface Device : Counted
@end
@implementation Device
@end

@interface CommandQueue : Counted
@end
@implementation CommandQueue
@end

@interface MTLCaptureDescriptor : Counted {
    id captureObject;
    NSInteger destination;
    NSURL *outputURL;
}
@property(assign) id captureObject;
@property NSInteger destination;
@property(assign) NSURL *outputURL;
@end
@implementation MTLCaptureDescriptor
@synthesize captureObject, destination, outputURL;
@end

static BOOL refuse(NSError **error, NSInteger code, NSString *text) {
    NSDictionary *details = [NSDictionary dictionaryWithObject:text forKey:NSLocalizedDescriptionKey];
    *error = [NSError errorWithDomain:@"MTLCaptureError" code:code userInfo:details];
    return NO;
}

@interface MTLCaptureManager : NSObject
@end
@implementation MTLCaptureManager
+ (id)sharedCaptureManager {
    return [[self new] autorelease];
}
- (BOOL)supportsDestination:(NSInteger)destination {
    return destination == 2 && getenv("MTL_CAPTURE_ENABLED");
}
- (BOOL)startCaptureWithDescriptor:(MTLCaptureDescriptor *)descriptor error:(NSError **)error {
    NSString *path = [[descriptor outputURL] path];
    if (metal.capturing) {
        return refuse(error, 2, @"Already capturing");
    }
    if (![descriptor captureObject] || [descriptor destination] != 2 || ![path hasSuffix:@".gputrace"] ||
        mkdir([path UTF8String], 0700)) {
        return refuse(error, 3, @"Invalid descriptor");
    }
    metal.capturing = true;
    return [NSStringFromClass([[descriptor captureObject] class])
        writeToFile:[path stringByAppendingString:@"/target"]
         atomically:NO];
}
- (void)stopCapture {
    metal.capturing = false;
}
@end

void *new_command_queue(void) {
    return [CommandQueue new];
}

void *MTLCreateSystemDefaultDevice(void) {
    return metal.has_device && metal.links_core_graphics ? [Device new] : nil;
}

void *MTLCopyAllDevices(void) {
    return [[NSArray alloc] initWithObjects:metal.has_device ? [[Device new] autorelease] : nil, nil];
}

/* What Apple's runtime has and GNU's lacks. Every argument that is sent fits an integer register. */
void *objc_msgSend(id object, SEL selector, void *first, void *second) {
    void (*method)(void) = (void (*)(void))objc_msg_lookup(object, selector);
    return ((void *(*)(id, SEL, void *, void *))method)(object, selector, first, second);
}

void *objc_autoreleasePoolPush(void) {
    metal.open_pools++;
    return [NSAutoreleasePool new];
}

void objc_autoreleasePoolPop(void *pool) {
    metal.open_pools--;
    [(NSAutoreleasePool *)pool release];
}
